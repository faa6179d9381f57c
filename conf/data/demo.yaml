# A small synthetic corpus with its own minimal pairs. It needs no download.
name: demo
