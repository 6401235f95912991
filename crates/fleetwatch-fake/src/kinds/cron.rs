//! CronJob, and the syntax of its schedule.

use serde_json::Value;

use super::job;
use crate::{
    json::Json,
    resource::{Rules, Strategy},
    validation::{At, Errors},
};

const DESCRIPTORS: [&str; 7] = [
    "@yearly",
    "@annually",
    "@monthly",
    "@weekly",
    "@daily",
    "@midnight",
    "@hourly",
];
/// Each field's lowest and highest value, and the names of its values.
const FIELDS: [(u32, u32, &str); 5] = [
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 6, "sun mon tue wed thu fri sat"),
];
const LONGEST_NAME: usize = 52;

pub(super) struct CronJob;

impl Strategy for CronJob {
    fn rules(&self) -> Rules {
        Rules::WITH_GENERATION
    }

    fn validate(&self, object: &At, old: Option<&Value>, errors: &mut Errors) {
        if old.is_none() && object.meta("name").text().len() > LONGEST_NAME {
            errors.invalid(
                &object.at("metadata.name"),
                format!("must be no more than {LONGEST_NAME} characters"),
            );
        }
        let (spec, schedule) = (object.at("spec"), object.at("spec.schedule"));
        if errors.present(&schedule)
            && let Err(why) = check_schedule(schedule.text())
        {
            errors.invalid(&schedule, why);
        }
        errors.not_negative(
            &spec,
            &[
                "startingDeadlineSeconds",
                "successfulJobsHistoryLimit",
                "failedJobsHistoryLimit",
            ],
        );
        errors.one_of(
            &spec.at("concurrencyPolicy"),
            &["Allow", "Forbid", "Replace"],
        );
        let template = spec.at("jobTemplate.spec");
        job::check_spec(&template, errors);
        if let Some(selector) = template.find("selector") {
            errors.invalid(&selector, "`selector` will be auto-generated");
        }
        if template["manualSelector"].is_true() {
            errors.unsupported(&template.at("manualSelector"), &["nil", "false"]);
        }
    }
}

fn check_schedule(schedule: &str) -> Result<(), String> {
    if schedule.contains("TZ") {
        return Err("cannot use TZ or CRON_TZ in schedule, use timeZone field instead".into());
    }
    if schedule.starts_with('@') {
        let is_known = DESCRIPTORS.contains(&schedule) || schedule.starts_with("@every ");
        return if is_known {
            Ok(())
        } else {
            Err(format!("unrecognized descriptor: {schedule}"))
        };
    }
    let fields: Vec<_> = schedule.split_whitespace().collect();
    if fields.len() != FIELDS.len() {
        return Err(format!(
            "expected exactly 5 fields, found {}: [{}]",
            fields.len(),
            fields.join(" ")
        ));
    }
    for (field, bounds) in fields.into_iter().zip(FIELDS) {
        field
            .split(',')
            .filter(|it| !it.is_empty())
            .try_for_each(|range| check_range(range, bounds))?;
    }
    Ok(())
}

fn check_range(text: &str, (lowest, highest, names): (u32, u32, &str)) -> Result<(), String> {
    let number = |word: &str| {
        let named = (lowest..)
            .zip(names.split_whitespace())
            .find(|(_, name)| name.eq_ignore_ascii_case(word));
        let number = named
            .map(|(number, _)| number)
            .or_else(|| word.parse().ok());
        number.ok_or_else(|| {
            format!(
                "failed to parse int from {word}: strconv.Atoi: parsing \"{word}\": invalid syntax"
            )
        })
    };
    let (range, step) = text.split_once('/').unwrap_or((text, "1"));
    let (start, end) = match range.split_once('-') {
        _ if range == "*" || range == "?" => (lowest, highest),
        Some((start, end)) => (number(start)?, number(end)?),
        None => (number(range)?, number(range)?),
    };
    let problem = match number(step)? {
        _ if start < lowest => format!("beginning of range ({start}) below minimum ({lowest})"),
        _ if end > highest => format!("end of range ({end}) above maximum ({highest})"),
        _ if start > end => format!("beginning of range ({start}) beyond end of range ({end})"),
        0 => "step of range should be a positive number".into(),
        _ => return Ok(()),
    };
    Err(format!("{problem}: {text}"))
}
