"""The slim view of a cluster that planning works on."""
