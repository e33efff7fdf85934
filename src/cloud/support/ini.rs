//! The INI files that Kubernetes' cloud providers take as `--cloud-config`.

use std::path::Path;

use ini::{Ini, ParseOption, Properties};

use crate::{
    cloud::SetupError,
    config::{CONFIG_BYTES_MAX, read_text},
};

pub struct CloudConfig(Ini);

#[derive(Clone, Copy)]
pub struct Section<'a>(&'a Properties);

impl CloudConfig {
    /// With no file, it has no sections.
    pub fn read(path: Option<&Path>) -> Result<Self, SetupError> {
        let Some(path) = path else { return Ok(Self(Ini::new())) };
        let text = read_text(path, CONFIG_BYTES_MAX)
            .map_err(|error| SetupError::Invalid(format!("--cloud-config: {error}")))?;
        let options = ParseOption { enabled_escape: false, ..ParseOption::default() };
        let invalid = |why: String| {
            SetupError::Invalid(format!("--cloud-config: {} is not INI: {why}", path.display()))
        };
        let ini = Ini::load_from_str_opt(&text, options)
            .map_err(|error| invalid(format!("see line {}", error.line)))?;
        // The parser takes `key: value` too, so YAML would pass for a file that sets nothing.
        if !ini.general_section().is_empty() {
            return Err(invalid("it has a setting before the first [section]".into()));
        }
        Ok(Self(ini))
    }

    /// The sections `[name]` and `[name "anything"]`, in any case.
    pub fn sections(&self, name: &str) -> impl Iterator<Item = Section<'_>> {
        self.0.iter().filter_map(move |(header, properties)| {
            let own = header?.split_whitespace().next()?;
            own.eq_ignore_ascii_case(name).then_some(Section(properties))
        })
    }
}

impl<'a> Section<'a> {
    /// The first word of the key's last value, which leaves out a comment after it.
    pub fn get(self, key: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(key))?;
        value.split_whitespace().next()
    }
}

/// Checks an endpoint that the user gave. The error does not quote it, as it may hold a password.
pub fn parse_endpoint(what: &str, text: &str) -> Result<url::Url, SetupError> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| SetupError::Invalid(format!("{what} must be an http or https URL")))
}
