"""Reading what people write: plans and corpora, with messages that name the place and the mend."""
