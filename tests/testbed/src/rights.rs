//! Roles for a user of the test's own.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use crate::{Api, With, until_async};

static ROLES: AtomicU32 = AtomicU32::new(0);

/// Gives `user` these rights, in one namespace or in all. Each line is `GROUP RESOURCES VERBS`,
/// perhaps followed by the names, with commas inside each list and `core` for the unnamed group.
pub async fn grant(api: &Api, user: &str, namespace: Option<&str>, rights: &str) {
    let rule = |line: &str| {
        let line = line.replace("core ", " ");
        let lists: Vec<Vec<_>> = line.split(' ').map(|list| list.split(',').collect()).collect();
        json!({
            "apiGroups": lists[0],
            "resources": lists[1],
            "verbs": lists[2],
            "resourceNames": lists.get(3),
        })
    };
    let rules: Vec<_> = rights.lines().map(str::trim).filter(|l| !l.is_empty()).map(rule).collect();
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let name = format!("{user}-{}", ROLES.fetch_add(1, Ordering::Relaxed));
    let common = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "metadata": {"name": name, "namespace": namespace},
    });
    api.create(common.clone().with(json!({"kind": kind, "rules": rules}))).await;
    api.create(common.with(json!({
        "kind": format!("{kind}Binding"),
        "roleRef": {"kind": kind, "name": name},
        "subjects": [{"kind": "User", "name": user}],
    })))
    .await;
    // The authorizer learns of a role through a watch.
    let first = &rules[0];
    let attributes = json!({
        "namespace": namespace,
        "group": first["apiGroups"][0],
        "resource": first["resources"][0],
        "verb": first["verbs"][0],
    });
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": user, "resourceAttributes": attributes},
    });
    let is_allowed = async || api.create(review.clone()).await["status"]["allowed"] == true;
    until_async("the role to take effect", is_allowed).await;
}
