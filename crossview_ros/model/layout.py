"""The sizes that the network's rasters share."""

PIXEL_M = 0.2
TOKEN_PX = 14  # the encoder's patch
CELL_PX = 4  # what correlation compares
FINE_PX = 2  # what the fine stage and refinement compare
VIEW_PX = 224
BLOCK_PX = 392  # the imagery that is encoded at once: a view and a search of 16.8 m around it

TOKEN_M = TOKEN_PX * PIXEL_M
CELL_M = CELL_PX * PIXEL_M
FINE_M = FINE_PX * PIXEL_M
VIEW_RADIUS_M = VIEW_PX * PIXEL_M / 2
TRAINING_RADIUS_M = 12.0
YAW_STEPS = 88  # about 4°: half a step moves the view's rim by one cell
FINE_YAW_STEPS = 2 * YAW_STEPS
HEADING_BINS = 8
