/*-------------------------------------------------------------------------
 *
 * reassign_owned.c
 *	  Passing subscriptions, consumers and publications on, for REASSIGN OWNED.
 *
 * They are rows of our tables, which PostgreSQL knows nothing of.  A consumer
 * then runs as the new role, as a SECURITY DEFINER function would.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "commands/user.h"
#include "utils/acl.h"

#include "api/reassign_owned.h"
#include "ipc/relays.h"
#include "store/consumer.h"
#include "store/grants.h"
#include "store/publications.h"
#include "xact/flags.h"

/* Returns true if it has changed the owner. */
static bool
reassign(Oid *owner, List *old_roles, Oid new_role)
{
	if (!list_member_oid(old_roles, *owner))
		return false;
	*owner = new_role;
	return true;
}

static bool
is_concerned(const SubscriptionDef *def, List *old_roles)
{
	ConsumerDef consumer;

	return list_member_oid(old_roles, def->owner) ||
		   (consumer_def_read(&def->id, &consumer, NULL) &&
			(list_member_oid(old_roles, consumer.owner) ||
			 list_member_oid(old_roles, consumer.handler_owner)));
}

static void
reassign_subscription(SubscriptionDef *def, List *old_roles, Oid new_role)
{
	pg_uuid_t id = def->id;
	ConsumerDef consumer;
	char *search_path;

	(void) subscription_lock(def, true);
	if (!subscription_by_id(&id, def))
		return;
	if (reassign(&def->owner, old_roles, new_role))
	{
		subscription_write(def);
		grants_note_new_owner();
	}
	if (consumer_def_read(&id, &consumer, &search_path))
	{
		/* The heir has not chosen to trust a third role's handler. */
		if (reassign(&consumer.owner, old_roles, new_role))
			consumer.handler_owner = new_role;
		else
			(void) reassign(&consumer.handler_owner, old_roles, new_role);
		consumer_def_write(&consumer, search_path);
	}
	xact_post_at_commit(NEWS_CATALOG);
}

static void
reassign_publication(Oid relation, List *old_roles, Oid new_role)
{
	TablePublication *publication;

	publication_lock(relation);
	if ((publication = publication_read(relation)) != NULL &&
		reassign(&publication->owner, old_roles, new_role))
		publication_write(publication);
}

void
reassign_owned(const ReassignOwnedStmt *statement)
{
	List *old_roles = roleSpecsToIds(statement->roles);
	Oid new_role = get_rolespec_oid(statement->newrole, false);
	ListCell *cell;

	if (!tables_exist())
		return;
	foreach(cell, subscription_list(NULL))
		if (is_concerned(lfirst(cell), old_roles))
			reassign_subscription(lfirst(cell), old_roles, new_role);
	foreach(cell, publications_exist() ? publications_read_all() : NIL)
		if (list_member_oid(old_roles,
							((TablePublication *) lfirst(cell))->owner))
			reassign_publication(((TablePublication *) lfirst(cell))->relation,
								 old_roles, new_role);
}
