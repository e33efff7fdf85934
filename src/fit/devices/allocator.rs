//! Picks the devices for one pod's claims on one node, by backtracking as kube-scheduler does.

use plimsoll_model::{Attribute, ClaimSpec, Device, DeviceRequest, Shared};

/// The most devices that Kubernetes gives to one claim.
const CLAIM_DEVICES_MAX: usize = 32;
/// A step is one look at one device.
const STEPS_MAX: usize = 20_000;

/// One request of a pod.
pub struct Slot<'a> {
    /// Tells the pod's claims apart, which may be alike.
    pub claim: usize,
    pub spec: &'a ClaimSpec,
    /// Each with the devices that meet its selectors, as indexes.
    pub alternatives: Vec<(&'a DeviceRequest, &'a [usize])>,
}

pub struct OutOfSteps;

/// The devices that the pod would keep from others. `None` if its requests cannot be met.
pub fn allocate(
    devices: &[Shared<Device>],
    taken: &[bool],
    slots: &[Slot<'_>],
) -> Result<Option<Vec<usize>>, OutOfSteps> {
    let mut search = Search { devices, taken, slots, chosen: vec![], steps: 0 };
    let is_met = search.has_enough() && search.meet_from(0)?;
    let held = search.chosen.iter().filter(|choice| !choice.request.admin);
    Ok(is_met.then(|| held.map(|choice| choice.device).collect()))
}

struct Choice<'a> {
    device: usize,
    claim: usize,
    request: &'a DeviceRequest,
}

struct Search<'a> {
    devices: &'a [Shared<Device>],
    taken: &'a [bool],
    slots: &'a [Slot<'a>],
    chosen: Vec<Choice<'a>>,
    steps: usize,
}

impl<'a> Search<'a> {
    /// Spares a search through every way of being a device short.
    fn has_enough(&self) -> bool {
        let mut is_useful = vec![false; self.devices.len()];
        let mut least = 0;
        for slot in self.slots {
            let own = |&(request, suited): &(&DeviceRequest, &[usize])| match request.admin {
                true => 0,
                false => wanted(request, suited),
            };
            least += slot.alternatives.iter().map(own).min().unwrap_or(0);
            for &device in slot.alternatives.iter().flat_map(|(_, suited)| *suited) {
                is_useful[device] = !self.taken[device];
            }
        }
        least <= is_useful.into_iter().filter(|&is_useful| is_useful).count()
    }

    /// Meets this request and all after it.
    fn meet_from(&mut self, index: usize) -> Result<bool, OutOfSteps> {
        let Some(slot) = self.slots.get(index) else { return Ok(true) };
        let held = self.chosen.iter().filter(|choice| choice.claim == slot.claim).count();
        for &(request, suited) in &slot.alternatives {
            let count = wanted(request, suited);
            if count > 0
                && held + count <= CLAIM_DEVICES_MAX
                && self.choose(index, request, suited, count)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes `count` more of `suited`, in order so that no set is tried twice, and goes on.
    fn choose(
        &mut self,
        index: usize,
        request: &'a DeviceRequest,
        suited: &[usize],
        count: usize,
    ) -> Result<bool, OutOfSteps> {
        if count == 0 {
            return self.meet_from(index + 1);
        }
        self.steps += suited.len();
        if self.steps > STEPS_MAX {
            return Err(OutOfSteps);
        }
        let slot = &self.slots[index];
        let usable = suited.iter().copied().filter(|&device| self.may_take(slot, request, device));
        let usable: Vec<_> = usable.collect();
        for first in 0..(usable.len() + 1).saturating_sub(count) {
            self.chosen.push(Choice { device: usable[first], claim: slot.claim, request });
            if self.choose(index, request, &usable[first + 1..], count - 1)? {
                return Ok(true);
            }
            self.chosen.pop();
        }
        Ok(false)
    }

    fn may_take(&self, slot: &Slot<'_>, request: &DeviceRequest, device: usize) -> bool {
        let is_sibling = |choice: &&Choice<'_>| choice.claim == slot.claim;
        let mut holders = self.chosen.iter().filter(|choice| choice.device == device);
        let is_free = match request.admin {
            true => !holders.any(|choice| is_sibling(&choice)),
            false => !self.taken[device] && holders.next().is_none(),
        };
        let mut rules = slot.spec.constraints.iter().filter(|rule| rule.covers(request));
        is_free
            && rules.all(|rule| {
                let value = |device: usize| -> Option<&Attribute> {
                    self.devices[device].attributes.get(&rule.attribute)
                };
                let first = self.chosen.iter().filter(is_sibling).find(|c| rule.covers(c.request));
                value(device).is_some() && first.is_none_or(|c| value(c.device) == value(device))
            })
    }
}

fn wanted(request: &DeviceRequest, suited: &[usize]) -> usize {
    request.count.map_or(suited.len(), |count| count as usize)
}
