"""The Gradio UI, one file per tab. It plays through the client, as a trainer does."""
