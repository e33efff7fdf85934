//! The INI files that Kubernetes' cloud providers take as `--cloud-config`.

use std::path::Path;

use plimsoll_config::{CONFIG_BYTES_MAX, read_text};

use crate::{
    SetupError,
    ini::{self, Section},
};

/// With no file, there are no sections.
pub fn read_sections(path: Option<&Path>, name: &str) -> Result<Vec<Section>, SetupError> {
    let Some(path) = path else { return Ok(vec![]) };
    let text = read_text(path, CONFIG_BYTES_MAX)
        .map_err(|error| SetupError::Invalid(format!("--cloud-config: {error}")))?;
    ini::sections(&text, name).map_err(|error| {
        SetupError::Invalid(format!("--cloud-config: {} is not INI: see {error}", path.display()))
    })
}

/// Checks an endpoint that the user gave. The error does not quote it, as it may hold a password.
pub fn parse_endpoint(what: &str, text: &str) -> Result<url::Url, SetupError> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| SetupError::Invalid(format!("{what} must be an http or https URL")))
}
