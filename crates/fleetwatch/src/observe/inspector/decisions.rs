//! The list of what the webhooks have decided lately.

use serde_json::{Value, json};

use super::{listing::Params, site::Refusal};
use crate::webhook::Decisions;

const OUTCOMES: &[&str] = &["failed", "refused", "changed", "allowed", "converted"];

/// Newest first.
pub(super) fn list(decisions: Option<&Decisions>, params: Params) -> Result<Value, Refusal> {
    let listing = params.into_listing(OUTCOMES)?;
    let (mut totals, mut found) = (listing.totals(), Vec::new());
    for it in decisions
        .map(Decisions::recent)
        .unwrap_or_default()
        .into_iter()
        .rev()
    {
        let (warnings, changed) = (it.warnings.join(" "), it.changed.join(" "));
        let texts = [
            &*it.webhook,
            &it.operation,
            &it.kind,
            &it.object,
            "by",
            &it.user,
            it.outcome,
            &it.message,
            &warnings,
            &changed,
        ];
        if listing.finds(&texts) && listing.count(&mut totals, it.outcome).is_some() {
            found.push((found.len(), it));
        }
    }
    let page = listing.cut(found, |a, b| a.0.cmp(&b.0));
    Ok(listing.answer(&totals, page.iter().map(|(_, it)| json!(it))))
}
