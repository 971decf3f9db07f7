// Undo and redo, over versions of one photo's marks.

export class History {
  #versions;
  #place;
  #startsChanged;

  /** A draft's strokes can still be undone one by one after a reload. */
  constructor(marks, isDraft) {
    const strokes = isDraft ? marks.strokes : [];
    const earlier = strokes.map((_, kept) => ({ ...marks, strokes: strokes.slice(0, kept) }));
    if (isDraft && marks.cleared) earlier.unshift({ ...marks, cleared: false, strokes: [] });
    this.#versions = [...earlier, marks];
    this.#place = earlier.length;
    this.#startsChanged = isDraft && (marks.boxes.length > 0 || !earlier.length);
  }

  get marks() {
    return this.#versions[this.#place];
  }

  get canUndo() {
    return this.#place > 0;
  }

  get canRedo() {
    return this.#place < this.#versions.length - 1;
  }

  /** Whether the marks differ from the photo's result. */
  get isChanged() {
    return this.canUndo || this.#startsChanged;
  }

  push(changes) {
    const next = { ...this.marks, ...changes };
    this.#place += 1;
    this.#versions.splice(this.#place, Infinity, next);
  }

  undo() {
    if (this.canUndo) this.#place -= 1;
  }

  redo() {
    if (this.canRedo) this.#place += 1;
  }
}
