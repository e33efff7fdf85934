//! Where the groups are: the project, the location and the API endpoints.

use plimsoll_config::Runtime;
use url::Url;

use crate::{
    SetupError,
    support::{parse_endpoint, read_sections},
};

/// The `[global]` section of `--cloud-config`, with the keys of Kubernetes' `gce.conf`.
pub struct Site {
    pub project: Option<String>,
    /// A zone or a region.
    pub location: Option<String>,
    pub compute: Url,
    pub container: Url,
    /// `None` where calls are meant to stay off Google's usual endpoints.
    pub billing: Option<Url>,
}

impl Site {
    pub fn read(runtime: &Runtime) -> Result<Self, SetupError> {
        let file = read_sections(runtime.cloud_config.as_deref(), "global")?;
        let get = |key: &str| {
            let value = file.iter().rev().find_map(|section| section.get(key));
            value.map(String::as_str).filter(|value| !value.is_empty())
        };
        if get("token-url").is_some_and(|url| url != "nil") {
            return Err(SetupError::Invalid(
                "--cloud-config: token-url is not supported: remove it, and give the daemon \
                 application default credentials"
                    .into(),
            ));
        }
        let endpoint = |key, default| {
            parse_endpoint(&format!("--cloud-config: {key}"), get(key).unwrap_or(default))
        };
        let compute = endpoint("api-endpoint", "https://compute.googleapis.com/compute/v1/")?;
        let container = endpoint("container-api-endpoint", "https://container.googleapis.com/")?;
        let billing = endpoint("billing-api-endpoint", "https://cloudbilling.googleapis.com/")?;
        let is_usual = get("api-endpoint").or(get("container-api-endpoint")).is_none();
        let widened = |zone| if runtime.regional { region_of(zone) } else { zone };
        Ok(Self {
            project: get("project-id").map(Into::into),
            location: get("location").or(get("local-zone").map(widened)).map(Into::into),
            compute,
            container,
            billing: (is_usual || get("billing-api-endpoint").is_some()).then_some(billing),
        })
    }

    /// The project and the location, which `purpose` needs.
    pub fn place(&self, purpose: &str) -> Result<(&str, &str), SetupError> {
        self.project.as_deref().zip(self.location.as_deref()).ok_or_else(|| {
            let keys = "project-id and location under [global] in --cloud-config";
            SetupError::Invalid(format!("{purpose} needs {keys}"))
        })
    }
}

/// Of a zone such as `europe-west1-b`, or of a region.
pub fn region_of(location: &str) -> &str {
    location.match_indices('-').nth(1).map_or(location, |(end, _)| &location[..end])
}

/// The segments of a resource's name or URL, from the project's on.
pub fn project_path(link: &str) -> Vec<&str> {
    link.split('/').skip_while(|segment| *segment != "projects").skip(1).collect()
}
