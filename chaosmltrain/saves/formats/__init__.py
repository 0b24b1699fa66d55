"""One module per format. Each tells what a whole checkpoint holds, or raises `Incomplete`.

`files` judges one file by its content, and `contents` all the files of a folder. A format that has a folder
of its own adds a row to `folders.FORMATS`.
"""
