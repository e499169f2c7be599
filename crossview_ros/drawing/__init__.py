"""Pictures for RViz, reports and `locate`. All are RGB."""
