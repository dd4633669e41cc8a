import { change, useAddress } from "../address";

/** A filter whose text is the address's `param`. Typing goes back to the first page. */
export function Search({ param, label }: { param: string; label: string }) {
  const { params } = useAddress();
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      title="Text, or a regular expression"
      spellcheck={false}
      value={params.get(param) ?? ""}
      onInput={(event) =>
        change({ [param]: event.currentTarget.value || null, page: null }, { replace: true })
      }
    />
  );
}
