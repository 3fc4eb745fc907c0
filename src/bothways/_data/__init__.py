"""Reading and writing the user's tables: containers, dtypes, labels and names.

A `UserTable` is the user's data, column by column. A `Schema` and a `Target` are what training
learnt of its columns and labels. They turn tables into the plain arrays of `Rows`, and back.
"""
