"""
Views of results: terminal, JSON, Markdown, JUnit and HTML.

`layout.py` turns a result into blocks of text (`document.py`), which `terminal.py` and `markdown.py` then write.
`junit.py` and `html/` work from the result itself. `outputs.py` writes the files that the options ask for.
"""
