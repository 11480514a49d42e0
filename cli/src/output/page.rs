//! Makes the flame graph's page, which says what it was made from.

use stack_recorder::Profile;
use stack_recorder::format::FlameGraph;

use crate::failure::Result;
use crate::input::{Inputs, LoadedInputs, Purpose};
use crate::selection::Selection;
use crate::sources::Sources;

/// What a page has beside its profile.
#[derive(Default)]
pub struct Page<'a> {
    /// The options that left samples out, and the profile without them that percentages are of.
    part_of: Option<(String, Profile)>,
    sources: Option<&'a Sources>,
}

impl<'a> Page<'a> {
    /// Reads the inputs and applies the selection. The page will hold what `sources` finds.
    pub fn load(
        mut inputs: Inputs,
        selection: &Selection,
        sources: Option<&'a Sources>,
    ) -> Result<(Self, LoadedInputs)> {
        inputs.trace.time_strip = true;
        let mut loaded = inputs.load(Purpose::Display)?;
        let options = [inputs.description(), selection.description()].concat();
        let whole = (!options.is_empty()).then(|| whole_of(&loaded)).transpose()?;
        let part_of = whole.map(|whole| (options.join(" "), whole));
        selection.apply(&mut loaded, Purpose::Display)?;
        Ok((Self { part_of, sources }, loaded))
    }

    /// The profile's flame graph, which is a differential one if there is a base.
    pub fn graph<'p>(&self, loaded: &'p LoadedInputs) -> Result<FlameGraph<'p>> {
        let mut graph = FlameGraph::new(&loaded.profile).subtitle(&loaded.name);
        if let Some((base, name)) = loaded.base.as_ref().zip(loaded.base_name.as_ref()) {
            graph = graph.base(base).map_err(|error| loaded.input_error(error))?;
            graph = graph.subtitle(format!("{}, against the base {name}", loaded.name));
        }
        if let Some((options, whole)) = &self.part_of {
            graph = graph.part_of(whole, options);
        }
        if let Some(sources) = self.sources {
            graph = graph.source(|file| sources.read(file));
        }
        Ok(graph)
    }
}

/// What percentages are of: the base, or the profile itself in the sample types that no base has.
fn whole_of(LoadedInputs { profile, base, .. }: &LoadedInputs) -> Result<Profile> {
    let Some(mut whole) = base.clone() else { return Ok(profile.clone()) };
    let names = profile.sample_types().iter().map(|of| of.name());
    let lacking = Vec::from_iter(names.filter(|name| whole.total(name).is_none()));
    whole.merge(&profile.keep_sample_types(&lacking)?)?;
    Ok(whole)
}
