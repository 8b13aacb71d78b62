"""One module per figure, named as the figure, with a `draw` function for one setting.

It may also have `applies`, which picks the settings (by default those of prefix tasks), and `ROW_INCHES`.
A figure that spans settings has `save` instead.
"""
