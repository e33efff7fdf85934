//! Support for unit tests.

mod bench;
mod objects;

pub use bench::*;
pub use objects::*;
use proptest::test_runner::{Config, RngSeed};

/// Property tests give the same verdict on every run, unless `PROPTEST_RNG_SEED` picks another seed.
pub fn seeded() -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}
