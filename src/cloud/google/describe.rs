//! What a group launches, and at what price.

use plimsoll_model::{Group, GroupOptions, Template, Text};

use super::{
    Google,
    machine::MachineType,
    mig::{Mig, MigId, Zone},
    pool::NodePool,
};
use crate::{
    common::revision,
    support::{CallError, Figure, priced},
};

#[derive(Clone)]
pub struct Description {
    template: Template,
    revision: Text,
    spot: bool,
    price: Option<Figure>,
    options: GroupOptions,
}

impl Google {
    /// A group that cannot be described can still be scaled, so only passing trouble is an error.
    pub(super) async fn describe(
        &self,
        group: &mut Group,
        id: &MigId,
        mig: &Mig,
        pool: Option<&NodePool>,
    ) -> Result<(), CallError> {
        let read = match pool {
            Some(pool) => self.describe_pool(&id.zone, mig, pool, group.spot).await,
            None => self.describe_plain(&id.zone, mig).await,
        };
        match &read {
            Err(error) if error.is_transient() => return Err(error.clone()),
            Err(error) => {
                self.warnings.once(format!("cannot tell what {} launches: {error}", id.name))
            }
            Ok(_) => {}
        }
        let Some(found) = self.descriptions.or_last(id, read.ok()) else {
            group.revision = revision(&(&mig.instance_template, &group.template));
            return Ok(());
        };
        let entries = &self.settings().prices.machines;
        let has_entry = entries.contains_key(&*group.id)
            || pool.is_some_and(|pool| entries.contains_key(&pool.name));
        (group.price, group.price_basis) = priced(found.price.filter(|_| !has_entry));
        group.template = Some(found.template);
        group.revision = found.revision;
        group.spot = found.spot;
        group.options = found.options;
        Ok(())
    }

    async fn describe_pool(
        &self,
        zone: &Zone,
        mig: &Mig,
        pool: &NodePool,
        spot: bool,
    ) -> Result<Description, CallError> {
        let machine = self.machine_type(zone, &pool.config.machine_type).await?;
        let estimate = pool.estimate(&machine, zone);
        // Instance templates never change, so the link stands for the kube-env, read or not.
        let revision = revision(&(&mig.instance_template, &estimate));
        let blueprint = self.blueprint(&mig.instance_template).await;
        let corrected = blueprint.and_then(|found| pool.corrected(estimate.clone(), &found.env));
        let template = corrected.unwrap_or_else(|error| {
            self.warnings.once(format!(
                "the labels that GKE gives the nodes of {} are estimated, as compute.instanceTemplates.get \
                 gave no kube-env: {error}",
                pool.name
            ));
            estimate
        });
        let price = self.price(zone, &machine, pool.gpus(), spot);
        Ok(Description { template, revision, spot, price, options: GroupOptions::default() })
    }

    async fn describe_plain(&self, zone: &Zone, mig: &Mig) -> Result<Description, CallError> {
        let blueprint = self.blueprint(&mig.instance_template).await?;
        let machine = self.machine_type(zone, &blueprint.machine_type).await?;
        let template = blueprint.template(&machine, zone)?;
        Ok(Description {
            revision: revision(&(&mig.instance_template, &template)),
            template,
            spot: blueprint.spot,
            price: self.price(zone, &machine, blueprint.gpus(), blueprint.spot),
            options: blueprint.env.options(),
        })
    }

    pub(super) async fn machine_type(
        &self,
        zone: &Zone,
        name: &str,
    ) -> Result<MachineType, CallError> {
        let url = zone.url(&self.api, &["machineTypes", name]);
        self.machine_types.get(&url, self.api.get(&url)).await
    }
}
