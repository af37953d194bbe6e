//! The HTML document around the body of each page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub fn render_document(title: &str, finding: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                (finding)
                (body)
                footer { "pg_bench_lab " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    // ASCII output is independent of the database encoding and the client encoding.
    let mut ascii = String::new();
    for character in page.into_string().chars() {
        if character.is_ascii() { ascii.push(character) } else { ascii += &format!("&#{};", u32::from(character)) }
    }
    ascii
}
