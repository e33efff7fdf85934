//! externalgrpc

use std::sync::Arc;

use super::{Provider, SetupError};
use crate::config::Config;

pub async fn connect(_config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    Err(SetupError::Invalid("the externalgrpc provider is not built yet".into()))
}
