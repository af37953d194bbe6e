//! Reads a run's arguments from the JSON object of a sweep, a comparison or an experiment.

use common::error::{Error, Result};
use common::validation::from_json;
use serde_json::{Map, Value};

use super::mix::OMITTED;
use super::options::{RunArguments, is_option_name, list_interval_options};
use crate::pg::executor::spi;
use crate::pg::xact::Transaction;

impl RunArguments {
    /// Reads the arguments from a JSON object. An interval is a string or a number of seconds.
    pub fn from_object(transaction: &Transaction, name: &str, mut object: Map<String, Value>) -> Result<Self> {
        for option_name in list_interval_options() {
            let Some(value) = object.get_mut(option_name).filter(|value| !value.is_null()) else { continue };
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            *value = spi::query_value::<i64>(transaction, "SELECT $1::interval", &[text.into()])?.into();
        }
        for key in object.keys().filter(|key| !is_option_name(key)) {
            if spi::query_value(
                transaction,
                "SELECT true FROM pg_settings WHERE lower(name) = lower($1)",
                &[key.as_str().into()],
            )? == Some(true)
            {
                return Err(Error::invalid(format!("{name}: \"{key}\" is a setting, not an argument of a run"))
                    .hint(format!("Specify \"settings\": {{\"{key}\": ...}}.")));
            }
        }
        for key in ["script", "mix"] {
            object.entry(key).or_insert_with(|| OMITTED.into());
        }
        from_json(name, &object.into())
    }
}
