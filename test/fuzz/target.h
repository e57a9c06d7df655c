/*-------------------------------------------------------------------------
 *
 * target.h
 *	  What the fuzz targets share.
 *
 *-------------------------------------------------------------------------
 */
#ifndef FUZZ_TARGET_H
#define FUZZ_TARGET_H

#include <stdio.h>
#include <stdlib.h>

#include "wire/message.h"

/* Each target defines these two. */
extern void fuzz(Bytes input);

/* Valid inputs to start from, made with the encoders and passed to sow(). */
extern void make_seeds(void);

/* These add a seed; the first also empties the buffer. */
extern void sow(ByteBuffer *seed);
extern void sow_text(const char *text);

/* libFuzzer keeps the input that led to an abort. */
#define require(condition)                                                     \
	((condition) ? (void) 0                                                    \
				 : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__,         \
							__LINE__, #condition),                             \
					abort()))

extern void require_same_message(const Message *a, const Message *b);

/* A string of exactly that size, so that ASan sees any read past its end. */
extern char *input_as_string(Bytes input);

#define N_SAMPLE_MESSAGES 3
extern const Message sample_messages[N_SAMPLE_MESSAGES];

#endif /* FUZZ_TARGET_H */
