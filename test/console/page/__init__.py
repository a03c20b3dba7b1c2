"""The page in headless Chromium, against the real nodes.

The tests share one map, so each uses class names of its own. They run in one worker, in the order
of their file names.
"""
