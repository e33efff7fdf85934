//! Finds credentials in a cloud-config, a clouds.yaml or `OS_*` variables.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use plimsoll_config::{CONFIG_BYTES_MAX, parse_yaml_documents, read_text};
use serde::Deserialize;

use super::Environment;
use crate::ini;

/// Declares the settings by their clouds.yaml names, each with its cloud-config keys.
macro_rules! settings {
    ($($name:ident $(| $alias:literal)*: $($key:literal)|*;)*) => {
        /// It has no `Debug`, so that it cannot reach a log.
        #[derive(Clone, Default, Deserialize, PartialEq)]
        #[serde(default)]
        pub struct Credentials {
            $($(#[serde(alias = $alias)])* pub(super) $name: Option<String>,)*
            /// In clouds.yaml, most settings are one level down.
            auth: Option<Box<Self>>,
        }

        impl Credentials {
            fn from_ini(keys: &BTreeMap<String, String>) -> Self {
                let first = |names: &[&str]| names.iter().find_map(|name| keys.get(*name)).cloned();
                Self { $($name: first(&[$($key),*]),)* auth: None }
            }

            fn from_variables(environment: &Environment) -> Self {
                let variable = |name: &&str| environment.get(&format!("OS_{}", name.to_uppercase()));
                let first = |names: &[&str]| names.iter().find_map(variable).map(String::from);
                Self { $($name: first(&[stringify!($name), $($alias),*]),)* auth: None }
            }

            /// Fills what is unset or empty from `other`.
            fn or(self, other: Self) -> Self {
                let is_set = |value: &String| !value.is_empty();
                Self { $($name: self.$name.filter(is_set).or(other.$name.filter(is_set)),)* auth: None }
            }
        }
    };
}

settings! {
    auth_url: "auth-url";
    auth_type: ;
    username: "username";
    user_id: "trustee-id" | "user-id";
    password: "trustee-password" | "password";
    project_id: "project-id";
    project_name: "project-name";
    tenant_id: "tenant-id";
    tenant_name: "tenant-name";
    domain_id: "domain-id";
    domain_name: "domain-name";
    user_domain_id: "user-domain-id";
    user_domain_name: "user-domain-name";
    project_domain_id: "tenant-domain-id";
    project_domain_name: "tenant-domain-name";
    trust_id: "trust-id";
    application_credential_id: "application-credential-id";
    application_credential_name: "application-credential-name";
    application_credential_secret: "application-credential-secret";
    region_name | "region": "region";
    interface: ;
    endpoint_type: "os-endpoint-type";
    cacert: "ca-file";
    cert: "cert-file";
    key: "key-file";
    verify: ;
    insecure: "tls-insecure";
}

#[derive(Deserialize)]
struct CloudsFile {
    #[serde(default)]
    clouds: BTreeMap<String, Credentials>,
}

/// Whether the text of a `--cloud-config` file is OpenStack's, and not another provider's.
pub fn is_cloud_config(text: &str) -> bool {
    if !ini::has_global_section(text) {
        return clouds(text).is_ok_and(|clouds| !clouds.is_empty());
    }
    // By line, so that a file with a fault further down still gets this provider's message.
    text.lines().any(|line| {
        let line = line.trim_start().to_ascii_lowercase().replace('_', "-");
        line.starts_with("auth-url") || line.starts_with("use-clouds")
    })
}

impl Credentials {
    /// Reads `file`, else the clouds.yaml entry that `OS_CLOUD` names, else the variables.
    pub fn find(file: Option<&Path>, environment: &Environment) -> Result<Self, String> {
        let variables = Self::from_variables(environment);
        let cloud = environment.get("OS_CLOUD");
        let found = match file {
            Some(file) => Self::from_file(file, environment)?,
            None if cloud.is_some() || variables.auth_url.is_none() => {
                Self::from_clouds_file(&usual_clouds_file(environment)?, cloud)?
            }
            None => return Ok(variables),
        };
        // A file is often shared without its secret. Anything more could mix two identities.
        let Self { password, application_credential_secret, .. } = variables;
        Ok(found.or(Self { password, application_credential_secret, ..Self::default() }))
    }

    fn from_file(file: &Path, environment: &Environment) -> Result<Self, String> {
        let text = read(file)?;
        if !ini::has_global_section(&text) {
            return Self::from_clouds_file(file, environment.get("OS_CLOUD"));
        }
        let keys = ini::global_section(&text).map_err(|error| within(file, error))?;
        let key = |name| keys.get(name).map(String::as_str).filter(|value| !value.is_empty());
        let mut below = Self::default();
        if switch("use-clouds", key("use-clouds"))? == Some(true) {
            let clouds_file = match key("clouds-file") {
                Some(path) => path.into(),
                None => usual_clouds_file(environment)?,
            };
            let cloud = key("cloud").or(environment.get("OS_CLOUD"));
            below = Self::from_clouds_file(&clouds_file, cloud)?;
        }
        Ok(Self::from_ini(&keys).or(below))
    }

    fn from_clouds_file(file: &Path, cloud: Option<&str>) -> Result<Self, String> {
        let (name, public) = pick(&read(file)?, cloud).map_err(|error| within(file, error))?;
        let secure = file.with_file_name("secure.yaml");
        if !secure.is_file() {
            return Ok(public);
        }
        let mut secrets = clouds(&read(&secure)?).map_err(|error| within(&secure, error))?;
        Ok(secrets.remove(&name).unwrap_or_default().or(public))
    }

    /// Reads the clouds.yaml of a Secret. The files that it names are in other pods, not in ours.
    pub fn from_secret(text: &str, cloud: Option<&str>) -> Result<Self, String> {
        let (_, found) = pick(text, cloud)?;
        let cacert = found.cacert.clone().filter(|path| Path::new(path).is_file());
        Ok(Self { cacert, cert: None, key: None, ..found })
    }

    pub fn in_region(self, region: Option<String>) -> Self {
        Self { region_name: region.or(self.region_name), ..self }
    }

    pub(super) fn verifies_certificates(&self) -> Result<bool, String> {
        Ok(switch("verify", self.verify.as_deref())? != Some(false)
            && switch("tls-insecure", self.insecure.as_deref())? != Some(true))
    }
}

pub(super) fn switch(name: &str, value: Option<&str>) -> Result<Option<bool>, String> {
    match value.map(str::to_ascii_lowercase).as_deref() {
        None => Ok(None),
        Some("true" | "yes" | "on" | "1") => Ok(Some(true)),
        Some("false" | "no" | "off" | "0") => Ok(Some(false)),
        Some(_) => Err(format!("{name} must be true or false")),
    }
}

pub(super) fn read(file: &Path) -> Result<String, String> {
    read_text(file, CONFIG_BYTES_MAX).map_err(|error| error.to_string())
}

fn within(file: &Path, error: impl std::fmt::Display) -> String {
    format!("{}: {error}", file.display())
}

fn usual_clouds_file(environment: &Environment) -> Result<PathBuf, String> {
    if let Some(file) = environment.get("OS_CLIENT_CONFIG_FILE") {
        return Ok(file.into());
    }
    let home = environment.get("HOME").map(|home| Path::new(home).join(".config/openstack"));
    let places = [Some(".".into()), home, Some("/etc/openstack".into())];
    let mut files = places.into_iter().flatten().map(|place: PathBuf| place.join("clouds.yaml"));
    files.find(|file| file.is_file()).ok_or_else(|| {
        "no OpenStack credentials were found: pass --cloud-config, set OS_CLIENT_CONFIG_FILE \
         to a clouds.yaml, or set OS_AUTH_URL and the other OS_* variables"
            .into()
    })
}

fn clouds(text: &str) -> Result<BTreeMap<String, Credentials>, String> {
    // The parser's own message can quote a password.
    let documents = parse_yaml_documents::<CloudsFile>(text).map_err(|error| {
        let message = error.to_string();
        let line = message.rsplit_once("line ").and_then(|(_, rest)| rest.split(',').next());
        let line = line.and_then(|number| number.parse::<u64>().ok());
        let line = line.map(|number| format!("line {number}: ")).unwrap_or_default();
        format!(
            "{line}this is neither a cloud-config with a [Global] section nor a valid \
             clouds.yaml: check the indentation, repeated keys, and the quotes around values"
        )
    })?;
    let mut clouds = BTreeMap::new();
    for (name, mut entry) in documents.into_iter().flat_map(|document| document.clouds) {
        let auth = entry.auth.take().unwrap_or_default();
        if clouds.insert(name.clone(), auth.or(entry)).is_some() {
            return Err(format!("two documents define the cloud {name:?}: keep one"));
        }
    }
    Ok(clouds)
}

fn pick(text: &str, name: Option<&str>) -> Result<(String, Credentials), String> {
    let mut clouds = clouds(text)?;
    let names = clouds.keys().cloned().collect::<Vec<_>>().join(", ");
    match name {
        _ if clouds.is_empty() => Err("it has no [Global] section and no entry in clouds".into()),
        Some(name) => clouds
            .remove_entry(name)
            .ok_or_else(|| format!("there is no cloud {name:?}: choose one of {names}")),
        None => match clouds.pop_first() {
            Some(only) if clouds.is_empty() => Ok(only),
            _ => Err(format!("it has several clouds: set OS_CLOUD to one of {names}")),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, time::Duration};

    use super::*;

    const INI: &str = "[Global]\nauth-url=http://127.0.0.1/v3\nuser-id=0123\npassword=\"1e3\"\n";
    const YAML: &str = "# ours\nclouds:\n  a:\n    identity_api_version: 3\n    auth:\n      \
                        auth_url: http://127.0.0.1/v3\n      user_id: 0123\n      password: 1e3\n";

    fn environment(variables: &[(&str, &str)]) -> Environment {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Environment { variables: variables.collect(), timeout: Duration::ZERO }
    }

    fn load(bytes: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Credentials, String> {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("config");
        fs::write(&file, bytes).unwrap();
        Credentials::find(Some(&file), &environment(variables))
    }

    fn expected() -> Credentials {
        Credentials {
            auth_url: Some("http://127.0.0.1/v3".into()),
            user_id: Some("0123".into()),
            password: Some("1e3".into()),
            ..Credentials::default()
        }
    }

    #[test]
    fn every_form_and_encoding_gives_the_same_credentials() {
        for text in [INI, YAML, &format!("---\n{YAML}---\ncache: {{}}\n---\n")] {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
                assert!(load(bytes, &[]).unwrap() == expected(), "{text}");
            }
            assert!(is_cloud_config(text), "{text}");
        }
        let variables = [
            ("OS_AUTH_URL", "http://127.0.0.1/v3"),
            ("OS_USER_ID", "0123"),
            ("OS_PASSWORD", "1e3"),
        ];
        assert!(Credentials::find(None, &environment(&variables)).unwrap() == expected());
    }

    #[test]
    fn other_providers_files_are_not_taken_for_ours() {
        for text in ["[global]\nproject-id=p\n", "address: 127.0.0.1:1\n", "clusters: []\n", ""] {
            assert!(!is_cloud_config(text), "{text}");
        }
    }

    #[test]
    fn the_cloud_config_wins_over_secure_yaml_which_wins_over_clouds_yaml() {
        let directory = tempfile::tempdir().unwrap();
        let clouds = directory.path().join("clouds.yaml");
        fs::write(&clouds, YAML).unwrap();
        let secure = "clouds: {a: {auth: {password: secure, user_id: secure}}}";
        fs::write(directory.path().join("secure.yaml"), secure).unwrap();
        let ini = format!("[Global]\nuse-clouds\nclouds-file={}\nuser-id=ini", clouds.display());
        let user_id = Some("ini".into());
        let password = Some("secure".into());
        assert!(load(ini, &[]).unwrap() == Credentials { user_id, password, ..expected() });
    }

    #[test]
    fn variables_add_only_the_secret_to_a_file() {
        let variables = [("OS_PASSWORD", "1e3"), ("OS_TRUST_ID", "another")];
        assert!(load(INI.replace("\"1e3\"", ""), &variables).unwrap() == expected());
    }

    #[test]
    fn a_bad_file_names_its_fault_and_never_its_password() {
        let second = format!("{YAML}  b: {{}}\n");
        for (text, variables, fault) in [
            (second.as_str(), &[][..], "set OS_CLOUD to one of a, b"),
            (&second, &[("OS_CLOUD", "c")], "no cloud \"c\""),
            (&format!("{YAML}---\n{YAML}"), &[], "two documents"),
            ("clouds:\n  a:\n    auth: hunter2\n", &[], "line 3"),
            ("clouds:\n  a:\n    auth:\n      password: *hunter2\n", &[], "line 4"),
            ("[Global]\nuse-clouds=hunter2\n", &[], "true or false"),
            ("", &[], "no [Global] section"),
        ] {
            let message = load(text, variables).err().unwrap();
            assert!(message.contains(fault) && !message.contains("hunter2"), "{message}");
        }
    }
}
