"""Problems with known answers, written as a user would write them."""
