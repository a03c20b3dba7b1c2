// Lookups in the mapper's class tree. A class is { id, ids, name, color }, and its name is a path
// such as "furniture/chair".

import { store } from "./store.js";

/**
 * The fields by which an edit refers to a class. The id survives a rename.
 *
 * @typedef {{name: string, class_id?: number}} ClassReference - A new class has no id yet.
 */

/** Returns all classes in depth-first order. */
export const getClasses = () => store.mapState?.classes ?? [];
export const findClassById = (id) => getClasses().find(({ ids }) => ids.includes(id));
export const isInSubtree = (name, rootName) => name === rootName || name.startsWith(`${rootName}/`);
export const getLeafName = (name) => name.split("/").at(-1);
export const getParentName = (name) => name.split("/").slice(0, -1).join("/");
export const toClassReference = ({ id, name }) => ({ name, class_id: id });

export function findClassByName(name) {
  const exactMatch = getClasses().find((candidate) => candidate.name === name);
  if (exactMatch) return exactMatch;
  const normalizedName = normalizeName(name);
  return getClasses().find((candidate) => normalizeName(candidate.name) === normalizedName);
}

export function findReferencedClass({ class_id: classId, name }) {
  return classId ? findClassById(classId) : findClassByName(name);
}

/** Returns the ClassReference for typed text. "chair" means the only class that ends in it. */
export function parseClassName(name) {
  const hasLeafName = (other) => normalizeName(getLeafName(other.name)) === normalizeName(name);
  const leafMatches = getClasses().filter(hasLeafName);
  const match = findClassByName(name) ?? (leafMatches.length === 1 ? leafMatches[0] : null);
  return match ? toClassReference(match) : { name };
}

/** As in the mapper, letter case and spaces around a name's parts are ignored, and ß equals ss. */
export function normalizeName(name = "") {
  return name
    .normalize()
    .toUpperCase()
    .toLowerCase()
    .trim()
    .replace(/\s+/g, " ")
    .replace(/ ?\/ ?/g, "/");
}
