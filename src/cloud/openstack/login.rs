//! The body of a Keystone login, for each kind of credential.

use serde_json::{Value, json};

use super::Credentials;

/// Returns the `auth` object and the secret in it.
pub fn request(credentials: &Credentials) -> Result<(Value, String), String> {
    let id = &credentials.application_credential_id;
    let name = &credentials.application_credential_name;
    let is_application = match credentials.auth_type.as_deref() {
        None => id.is_some() || name.is_some(),
        Some("password" | "v3password") => false,
        Some("v3applicationcredential") => true,
        Some(other) => {
            return Err(format!(
                "auth_type {other:?} is not supported: use password or v3applicationcredential"
            ));
        }
    };
    if !is_application {
        return with_password(credentials);
    }
    let secret = (credentials.application_credential_secret.clone())
        .ok_or("the credentials have no application-credential-secret")?;
    let proof = match (id, name) {
        (Some(id), _) => json!({"id": id, "secret": secret}),
        (_, Some(name)) => json!({"name": name, "user": user(credentials)?, "secret": secret}),
        _ => return Err("the credentials have no application-credential-id".into()),
    };
    // It carries its own project, and Keystone refuses any scope beside it.
    let identity = json!({"methods": ["application_credential"], "application_credential": proof});
    Ok((json!({ "identity": identity }), secret))
}

fn with_password(credentials: &Credentials) -> Result<(Value, String), String> {
    let password = (credentials.password.clone())
        .ok_or("the credentials have neither a password nor an application credential")?;
    let mut user = user(credentials)?;
    user["password"] = json!(password);
    let mut auth = json!({"identity": {"methods": ["password"], "password": {"user": user}}});
    let project_id = credentials.project_id.as_ref().or(credentials.tenant_id.as_ref());
    let project_name = credentials.project_name.as_ref().or(credentials.tenant_name.as_ref());
    let Credentials { project_domain_id, project_domain_name, .. } = credentials;
    auth["scope"] = match (&credentials.trust_id, project_id, project_name) {
        (Some(trust), ..) => json!({"OS-TRUST:trust": {"id": trust}}),
        (_, Some(id), _) => json!({"project": {"id": id}}),
        (_, _, Some(name)) => {
            let domain = domain(credentials, project_domain_id, project_domain_name);
            json!({"project": {"name": name, "domain": domain}})
        }
        // Keystone then uses the user's default project.
        _ => return Ok((auth, password)),
    };
    Ok((auth, password))
}

fn user(credentials: &Credentials) -> Result<Value, String> {
    let Credentials { user_domain_id, user_domain_name, .. } = credentials;
    match (&credentials.user_id, &credentials.username) {
        (Some(id), _) => Ok(json!({ "id": id })),
        (_, Some(name)) => Ok(
            json!({"name": name, "domain": domain(credentials, user_domain_id, user_domain_name)}),
        ),
        _ => Err("the credentials have no username or user-id".into()),
    }
}

/// The domain given, else whichever other the credentials name, else Keystone's default.
fn domain(credentials: &Credentials, id: &Option<String>, name: &Option<String>) -> Value {
    let candidates = [
        ("id", id),
        ("name", name),
        ("id", &credentials.domain_id),
        ("name", &credentials.domain_name),
        ("id", &credentials.user_domain_id),
        ("name", &credentials.user_domain_name),
        ("id", &credentials.project_domain_id),
        ("name", &credentials.project_domain_name),
    ];
    let first = candidates.iter().find_map(|(key, value)| Some(json!({*key: value.as_ref()?})));
    first.unwrap_or_else(|| json!({"id": "default"}))
}
