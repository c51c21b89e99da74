"""guiderail as SGLang's grammar back end. Importing `hooks` or `requests` does not import SGLang."""
