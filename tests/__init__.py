"""The test suite. A regular package, so that no installed one of this name hides it."""
