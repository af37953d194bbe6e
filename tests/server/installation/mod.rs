//! Installation, dumps, privileges and the manual.

mod dumps;
mod lifecycle;
mod manual;
mod privileges;
