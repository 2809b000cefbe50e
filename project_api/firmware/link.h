/* Checked frames over a byte stream: SLIP around sequence (u16), kind (u8), payload, CRC-32. */
#ifndef LINK_H
#define LINK_H

#include <stdint.h>

/* Two buffers of this size are most of the core's RAM. */
#ifndef LINK_MAX_PAYLOAD
#define LINK_MAX_PAYLOAD 256
#endif

struct link_frame {
    uint16_t sequence;
    uint8_t kind;
    uint16_t size;
    const uint8_t *payload;
};

/* Waits for an intact frame, skipping anything else. The payload lasts until the next call. */
struct link_frame link_receive(void);
void link_send(const struct link_frame *frame);

#endif
