"""Work with a whole algorithm: self-play, evaluation, Tune, and the conformance run."""
