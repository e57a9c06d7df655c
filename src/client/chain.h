/*-------------------------------------------------------------------------
 *
 * chain.h
 *	  Doubly linked lists whose links are embedded in their members.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_CHAIN_H
#define CLIENT_CHAIN_H

#include <stdbool.h>
#include <stddef.h>

/* All zeroes is a link that is in no chain. */
typedef struct ChainLink
{
	struct ChainLink *prev;
	struct ChainLink *next;
	void *member;
} ChainLink;

/* A ring through a head, which has no member.  It needs chain_init(). */
typedef struct Chain
{
	ChainLink head;
} Chain;

extern void chain_init(Chain *chain);

/* The link first leaves whatever chain it was in. */
extern void chain_append(Chain *chain, ChainLink *link, void *member);
extern void chain_remove(ChainLink *link);
extern bool chain_is_linked(const ChainLink *link);

/* These return a member, or NULL at the end. */
extern void *chain_first(const Chain *chain);
extern void *chain_last(const Chain *chain);
extern void *chain_next(const ChainLink *link);
extern void *chain_prev(const ChainLink *link);

#endif /* CLIENT_CHAIN_H */
