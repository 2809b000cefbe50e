"""Will a model fit, and how fast will it run? Answered with no board and no cross compiler."""
