"""Work with a whole algorithm: acting, Tune, and the conformance run."""
