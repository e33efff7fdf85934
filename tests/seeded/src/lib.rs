//! The settings of every crate's property tests.

use proptest::test_runner::{Config, RngSeed};

/// Property tests give the same verdict on every run, unless `PROPTEST_RNG_SEED` picks another seed.
pub fn config() -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}
