"""A desk's controls, for the bank and for a user's own. Its tools have forms of their own."""

from sparring.server.ui.layout import Control, Layout

LAYOUT = Layout(
    [
        Control(
            "Or write the call as a model would",
            "Send",
            hint='{"name": "end_call", "arguments": {}}',
            roles=("agent",),
        ),
        Control("Your line", "Send", roles=("customer",)),
    ],
    options={"tools": True},
)
