"""One function a command: keywords in, a frozen result out."""
