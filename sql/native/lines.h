/* Receiving for an ordered group, whose deliveries wait in lines. */
#pragma once

#include "taking.h"

/* Fills a lease of an ordered group. False, with nothing written, outside the common case. */
bool take_from_lines(Taking *taking);
