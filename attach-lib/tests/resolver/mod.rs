//! The resolver and the parsers under it, against real loaders, captured loads and a model.

mod bias;
mod damage;
mod environment;
mod files;
mod loader_cache;
mod mappings;
mod maps;
mod support;
mod symbols;
