#pragma once

namespace firesteel {

// Lets tests and the docs walk the rows, through two ops of torch's dispatcher:
// - `firesteel::ops_that(property)` gives the ATen overloads that have the property.
// - `firesteel::coverage()` gives, for each op that has a row, what its row and the targets say.
void publish_coverage();

}  // namespace firesteel
