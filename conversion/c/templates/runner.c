/* Runs samples for the back end `c`. Each signal is an array [steps][samples][slots][channels]. */

#include <stddef.h>
#include <string.h>

#include "network.h"

size_t state_size(void) { return sizeof(sl_network); }

void run(sl_network *network, size_t steps, size_t samples, const int16_t *const *inputs, uint8_t *const *spikes) {
    for (size_t sample = 0; sample < samples; sample++) {
        sl_reset(network);
        for (size_t row = sample; row < steps * samples; row += samples) {
%% for signal in inputs
%% set channels, size = signal.part.channels, signal.part.slots * signal.part.channels
            for (unsigned at = 0; at < {{ size }}; at++)
                if (inputs[{{ loop.index0 }}][row * {{ size }} + at])
                    sl_send_{{ signal.name }}(network, at / {{ channels }}, at % {{ channels }}, inputs[{{ loop.index0 }}][row * {{ size }} + at]);
%% endfor
            sl_fire(network);
%% for signal in populations
%% set size = signal.part.slots * signal.part.channels
            memcpy(spikes[{{ loop.index0 }}] + row * {{ size }}, network->{{ signal.name }}.fired, {{ size }});
%% endfor
        }
    }
}
