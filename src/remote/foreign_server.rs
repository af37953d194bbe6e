//! The connection options of a foreign server and of the caller's user mapping. A foreign-data wrapper may have no
//! validator, and any role with USAGE can alter its own mapping, so both are validated here, as dblink does.

use common::error::{Error, Result};
use common::ids::Oid;
use common::sqlstate::SqlState;

use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::libpq::connection::{self, ConnectionParameters};
use crate::pg::xact::Transaction;

/// The user name and its credentials.
const CREDENTIAL_OPTIONS: [&str; 3] = ["user", "password", "sslpassword"];
/// These name files of the server's operating-system account. postgres_fdw lets only a superuser set them in a mapping.
const CERTIFICATE_OPTIONS: [&str; 2] = ["sslcert", "sslkey"];
const SERVER_OPTIONS: &str = "application_name channel_binding connect_timeout dbname gssdelegation gssencmode gsslib \
    host hostaddr keepalives keepalives_count keepalives_idle keepalives_interval krbsrvname load_balance_hosts \
    max_protocol_version min_protocol_version options passfile port require_auth requirepeer service \
    ssl_max_protocol_version ssl_min_protocol_version sslcert sslcertmode sslcompression sslcrl sslcrldir sslkey sslmode \
    sslnegotiation sslrootcert sslsni target_session_attrs tcp_user_timeout";

/// Returns the connection parameters, and whether the target must request the password.
pub fn read_options(transaction: &Transaction, oid: Oid, name: &str) -> Result<(ConnectionParameters, bool)> {
    if spi::query_value(transaction, "SELECT has_server_privilege($1::oid, 'USAGE')", &[oid.into()])? != Some(true) {
        return Err(Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("permission denied for foreign server {name}"),
        )
        .hint("Its owner can GRANT USAGE ON FOREIGN SERVER."));
    }
    let parameters = [oid.into(), acl::get_current_user().into()];
    // The mapping's options sort last, so they take precedence.
    let catalog_options: Vec<(String, String, bool, bool)> = acl::run_as_extension_owner(transaction, || {
        spi::query_tuples(
            transaction,
            "SELECT option_name, option_value, is_mapping,
                    EXISTS (SELECT FROM pg_foreign_data_wrapper w JOIN pg_proc ON pg_proc.oid = fdwvalidator
                            WHERE w.oid = srvfdw AND prosrc = 'postgres_fdw_validator')
             FROM pg_foreign_server s,
                  LATERAL (VALUES (false, srvoptions),
                                  (true, (SELECT umoptions FROM pg_user_mapping WHERE umserver = s.oid AND umuser IN ($2::oid, 0)
                                          ORDER BY umuser DESC LIMIT 1))) source (is_mapping, options),
                  pg_options_to_table(options)
             WHERE s.oid = $1::oid ORDER BY is_mapping",
            &parameters,
        )
    })?;
    // libpq's own default would be the server's operating-system user.
    let mut options: ConnectionParameters = spi::query_tuples(transaction, "SELECT 'user', current_user", &[])?;
    let libpq_options = connection::parse_connection_string("").unwrap_or_default();
    let (mut requires_password, mut uses_scram_passthrough) = (!acl::is_superuser(transaction), false);
    for (option, value, is_mapping, is_validated) in catalog_options {
        let is_off = ["false", "off"].contains(&value.to_lowercase().as_str());
        match option.as_str() {
            // postgres_fdw lets only a superuser set it to false.
            "password_required" if is_mapping && is_validated && is_off => requires_password = false,
            "use_scram_passthrough" => uses_scram_passthrough = !is_off,
            _ => {}
        }
        // Skip the wrapper's own options, which libpq does not know.
        if !libpq_options.iter().any(|(keyword, _)| *keyword == option) {
            continue;
        }
        let is_allowed = CREDENTIAL_OPTIONS.contains(&option.as_str())
            || if is_mapping {
                CERTIFICATE_OPTIONS.contains(&option.as_str()) && (is_validated || acl::is_superuser(transaction))
            } else {
                SERVER_OPTIONS.split(' ').any(|allowed| allowed == option)
            };
        if is_allowed {
            options.push((option, value));
        } else if !is_validated {
            let object_description = if is_mapping { "the user mapping for foreign server" } else { "foreign server" };
            let message = format!("option \"{option}\" is not allowed in {object_description} \"{name}\"");
            return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).hint(
                "Valid user mapping options are user, password and sslpassword. Specify the address in the foreign server's options.",
            ));
        }
    }
    if requires_password && !options.iter().any(|(keyword, value)| keyword == "password" && !value.is_empty()) {
        return Err(password_required_error(if uses_scram_passthrough {
            "use_scram_passthrough is not supported: the connections are opened by background workers, which have no SCRAM keys."
        } else {
            "Your user mapping for this server has no password."
        }));
    }
    Ok((options, requires_password))
}

pub(super) fn password_required_error(detail: &str) -> Error {
    Error::new(SqlState::PASSWORD_REQUIRED, "password is required")
        .detail(detail)
        .hint("Specify the password in your user mapping, and configure password authentication on the target.")
}
