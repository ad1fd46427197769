"""When Yinyang makes loose bounds before a pass that has none. Figures are from one Zen 5 core."""

# Screening in int8 halves the cost of a group, but rounds each row again and scores a group or two twice.
# On real vectors of 8 to 784 features it lost up to 12% with 4 groups, and about broke even from 8 to 32.
MIN_GROUPS_TO_SCREEN = 16

# Guesses ruled out half of the groups on Fashion-MNIST and its patches, and none on token vectors.
# They need a pass over the centres, and this keeps that to a sixteenth of the work.
MIN_ROWS_PER_CENTER_FOR_GUESSES = 16
