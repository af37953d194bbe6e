//! Divides pg_wal into the segments that a replication slot or the archiver retains, and the rest.

use common::error::Result;
use common::units::format_size_rounded_down;
use serde::Deserialize;

use super::row::{DiskCategory, DiskItem};
use crate::diagnostics::bloat::{BloatTotals, EstimationMethod};
use crate::diagnostics::scan::files;
use crate::pg::catalog::acl;
use crate::pg::executor::spi;
use crate::pg::utils::guc;
use crate::pg::xact::Transaction;

#[derive(Deserialize)]
struct WalHolder {
    holder: String,
    database: Option<String>,
    retained_bytes: u64,
    advice: String,
}

pub fn measure_wal(transaction: &Transaction) -> Result<Vec<DiskItem>> {
    let sql = "SELECT * FROM bench_lab.retained_wal ORDER BY retained_bytes DESC, is_stalled DESC, holder";
    let holders: Vec<WalHolder> = acl::run_as_extension_owner(transaction, || spi::query_rows(transaction, sql, &[]))?;
    let total_bytes = files::measure_directory("pg_wal");
    // A checkpoint recycles old segments up to a size between these two, and removes only the rest.
    let [most_removable_bytes, least_removable_bytes] = [c"min_wal_size", c"max_wal_size"]
        .map(|name| total_bytes.saturating_sub((guc::get_integer_setting(name) as u64) << 20));
    let kept_bytes = (guc::get_integer_setting(c"wal_keep_size") as u64) << 20;
    let (mut items, mut unretained_bytes) = (Vec::new(), total_bytes);
    for (index, holder) in holders.iter().enumerate() {
        // Each holder retains the newest segments, so the first one's include those of the others.
        let size_bytes = if index == 0 { holder.retained_bytes.min(total_bytes) } else { 0 };
        let own_bytes = size_bytes.saturating_sub(holders.get(1).map_or(0, |next| next.retained_bytes).max(kept_bytes));
        let mut advice = holder.advice.clone();
        if index > 0 {
            let size = format_size_rounded_down(holder.retained_bytes);
            advice += &format!("; it retains {size}, which are counted in the row of {}", holders[0].holder);
        }
        for next in holders.iter().skip(1).filter(|_| index == 0) {
            advice +=
                &format!("; {} also retains {} of it", next.holder, format_size_rounded_down(next.retained_bytes));
        }
        if kept_bytes > 0 {
            advice += &format!("; wal_keep_size retains {} in any case", format_size_rounded_down(kept_bytes));
        }
        unretained_bytes -= size_bytes;
        items.push(DiskItem {
            database: holder.database.clone(),
            totals: BloatTotals {
                reclaimable_bytes: Some(own_bytes.min(most_removable_bytes)),
                reclaimable_low_bytes: Some(own_bytes.min(least_removable_bytes)),
                reclaimable_high_bytes: Some(own_bytes.min(most_removable_bytes)),
                held_bytes: None,
                method: Some(EstimationMethod::Estimated),
            },
            advice: Some(advice),
            ..DiskItem::new(DiskCategory::RetainedWal, &holder.holder, size_bytes)
        });
    }
    let advice = "-- each CHECKPOINT recycles old segments, and removes those beyond the expected need, which is between min_wal_size and \
                  max_wal_size, plus wal_keep_size; never delete files in pg_wal";
    let exceeds_minimum = total_bytes - most_removable_bytes < unretained_bytes;
    items.push(DiskItem {
        advice: exceeds_minimum.then(|| advice.to_owned()),
        ..DiskItem::new(DiskCategory::Wal, "pg_wal", unretained_bytes)
    });
    Ok(items)
}
