"""How an event loop waits for the extension."""
