"""What the protocol asks for, and how much evidence its numbers need."""

#: The significance level of every verdict, star and interval.
ALPHA = 0.05
#: Under this many texts a side there is no MAUVE at all.
MAUVE_MIN_TEXTS = 20
MAUVE_NOISY_BELOW = 100
#: Above this many samples, a study's MAUVE takes the quick k-means unless it says otherwise.
QUICK_MAUVE_ABOVE = 1000
MIN_SEEDS = 3
UNMASK_TEMPS = (0, 0.1, 0.25, 0.5)
