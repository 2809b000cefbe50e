#pragma once
#include <stdbool.h>

struct device {
    bool ready;
};
extern const struct device chosen_zephyr_console;
#define DT_CHOSEN(name) chosen_##name
#define DEVICE_DT_GET(node) (&node)
static inline bool device_is_ready(const struct device *device) { return device->ready; }
