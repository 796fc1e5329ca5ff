"""Jobs and shells: submitting, looking at and changing them."""
