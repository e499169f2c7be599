"""The bound that holds 95% of a normal distribution."""

CHI2_95 = {1: 3.841, 2: 5.991}  # the squared Mahalanobis distance, by degrees of freedom
