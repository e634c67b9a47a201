"""The part that the pages of a dataset, an audit and a prediction share: pictures to decide on, and saving that."""
